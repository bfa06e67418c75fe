"""Notes, and questions about them as people ask them. Model-written and model-labelled."""

# By path: the note, then the questions that it answers.
NOTES = {
    "diet.md": (
        "Allergic to peanuts and shellfish. Vegetarian on weekdays.",
        *("What am I allergic to?", "can I eat peanut butter", "Do I have any allergies?"),
    ),
    "coffee.md": ("Drinks oat flat whites, no sugar. No coffee after 2 pm.", "How do I take my coffee?"),
    "pets.md": (
        "Has a cat called Miso and an old dog, Bruno. The vet is Dr. Okafor on Elm Street.",
        *("What's my cat's name?", "who is our vet", "Remind me what the dogs are called"),
    ),
    "family/children.md": (
        "Two children: Léa (born 2017) and Tom (born 2020). Léa takes violin lessons on Thursdays.",
        *("When was Tom born?", "which child plays the violin", "what day is Lea's lesson"),
    ),
    "family/sister.md": ("Sister Maya lives in Lisbon and works as a nurse.", "Where does my sister live?"),
    "family/anniversary.md": ("Married Sam on 14 June 2014.", "when's our wedding anniversary??"),
    "home/car.md": (
        "Bought a used Skoda Octavia in 2022. Insurance with Allianz renews each March.",
        *("What car do I drive?", "when did I buy the Skoda", "When is the insurance renewal?"),
    ),
    "home/boiler.md": (
        "The boiler was serviced in October. If the pressure drops below 1 bar, open the blue valve.",
        *("boiler pressure is dropping, what do I do", "The heating is broken"),
    ),
    "home/bins.md": ("Recycling is collected on Tuesdays, garden waste every second Friday.", "which day is recycling"),
    "travel/flights.md": (
        "Prefers aisle seats and morning flights. Flies with KLM when possible.",
        *("Window or aisle?", "Which airline do I like to fly with?"),
    ),
    "travel/japan.md": (
        "Went to Kyoto in April 2025 and stayed at Hotel Kanra. Wants to see Hokkaido next.",
        *("Which hotel did we stay in in Japan?", "where did I go in April"),
    ),
    "travel/passport.md": ("The passport expires on 3 May 2029.", "Is my passport expiring soon?"),
    "health/running.md": (
        "Ran the Berlin half marathon in 1:52. Trains three times a week; the left knee hurts on hills.",
        *("What was my marathon time?", "which knee is hurting", "how often do I train"),
    ),
    "health/sleep.md": ("Goes to bed at eleven. No meetings before nine in the morning.", "Can I do an 8am meeting?"),
    "work/manager.md": (
        "Reports to Priya Nair. Their one-to-one is on Mondays.",
        "Who is my manager?",
        "who's my boss",
    ),
    "work/deploys.md": (
        "We deploy with Argo CD from the release branch. Never deploy on Fridays. Roll back with `argocd rollback`.",
        *("How are we deploying?", "how do I roll back a bad release", "is it ok to ship on Friday"),
    ),
    "work/database.md": (
        "Production runs PostgreSQL 16 in eu-west-1. Backups are taken nightly and kept for 35 days.",
        *("How long do we keep backups?", "what version of postgresql is in production", "which region is the db in"),
    ),
    "work/testing.md": (
        "Run the tests with `make test`. test_checkout_flow is flaky, because of a race in the payment mock.",
        *("How do I run the tests?", "why does test_checkout_flow keep failing"),
    ),
    "work/style.md": (
        "Prefers tabs in Go and four spaces in Python. Wants short answers, without emoji.",
        *("tabs or spaces?", "How should you format your answers to me?"),
    ),
    "work/on-call.md": ("On call every fifth week. Pages go through PagerDuty.", "When am I on call?"),
    "work/invoices.md": (
        "Invoices to Globex need the order number PO-7731 and are paid within 45 days.",
        *("What's the PO number for Globex?", "how quickly does globex pay"),
    ),
    "work/migration.md": (
        "Decided against migrating to Kubernetes this year: the team is too small to operate it.",
        "Why didn't we migrate to Kubernetes?",
    ),
    "books.md": ("Loved Piranesi and The Dispossessed. Is reading Middlemarch slowly.", "What book am I reading?"),
    "languages.md": ("Speaks French fluently and is learning Portuguese.", "Which languages do I speak?"),
    "zh/1.md": ("用户对花生和海鲜过敏。不吃香菜。", "我对什么过敏", "我能吃香菜吗"),
    "zh/2.md": ("家里养了一只猫。名字叫咪咪。今年三岁。", "我的猫叫什么名字", "咪咪几岁了"),
    "zh/3.md": ("目前住在杭州西湖区。老家在成都。", "我住在哪里", "我老家是哪儿的"),
    "zh/4.md": ("女儿的生日是五月八日。她喜欢画画和游泳。", "女儿什么时候过生日", "孩子喜欢什么"),
    "zh/5.md": ("每周三下午三点开项目例会。会议室在十二楼。", "例会是几点", "在哪个会议室开会"),
    "zh/6.md": ("出差优先坐高铁。酒店每晚不超过六百元。发票抬头写灵犀科技。", "出差住酒店的预算是多少", "发票怎么开"),
    "zh/7.md": ("线上服务用Docker部署在阿里云。数据库是MySQL。每天凌晨备份。", "我们用的什么数据库", "docker部署在哪"),
    "zh/8.md": ("早上喜欢喝不加糖的美式咖啡。晚上只喝茶。", "我喝咖啡加糖吗"),
    "zh/9.md": ("车停在地下二层B区。车牌尾号是27。", "我把车停哪儿了"),
}
